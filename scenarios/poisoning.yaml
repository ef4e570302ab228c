# One of five clients sends its update reversed and ten times as large, in every round. The median
# still learns. With `--set server.strategy.name=FedAvg`, the model gets worse round by round.
task: {file: line_task.py}
server:
  strategy: {name: FedMedian}
consumer: {max_rounds: 10}
clients:
  - {name: site, count: 5}
events:
  - {at_round: 1, nf: site-1, action: corrupt, how: poison, rounds: 10}
