# Clients come and go during training. `campus` comes back under its old ID at a new address.
task: {file: line_task.py}
consumer: {max_rounds: 7}
clients:
  - {name: downtown}
  - {name: campus}
  - {name: suburb}
  - {name: harbour}
  - {name: stadium}
events:
  - {at_round: 2, nf: stadium, action: join}
  - {at_round: 3, nf: suburb, action: leave}
  - {at_round: 4, nf: campus, action: crash}
  - {at_round: 6, nf: campus, action: join}
