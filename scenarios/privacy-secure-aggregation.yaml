# The server sees only the sum of the updates, also when clients drop out.
task: {file: line_task.py}
server:
  secure_aggregation: true
  round_deadline_s: 10
  max_extensions: 0
consumer: {max_rounds: 5}
clients:
  - {name: site, count: 5}
events:
  - {at_round: 2, nf: site-2, action: corrupt}   # drops out after the keys were shared
  - {at_round: 4, nf: site-5, action: crash}     # drops out before that
