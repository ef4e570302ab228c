# Client-level differential privacy. Training stops when the budget is spent.
task: {file: line_task.py}
server:
  differential_privacy: {noise_multiplier: 2, clipping_norm: 0.5, max_epsilon: 8}
consumer: {max_rounds: 30}
clients:
  - {name: site, count: 30}
