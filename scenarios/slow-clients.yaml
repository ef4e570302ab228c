# Both slow clients send a delay notice and get one extension. That is enough for `late`.
# `stuck` asks again, and is skipped.
task: {file: line_task.py}
server: {round_deadline_s: 4, max_extensions: 1}
consumer: {max_rounds: 3}
clients:
  - {name: prompt}
  - {name: late}
  - {name: stuck}
events:
  - {at_round: 2, nf: late, action: stall, seconds: 4.2}
  - {at_round: 2, nf: stuck, action: stall}
