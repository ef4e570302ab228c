# Spoilt updates are left out and their client is named. When too few clients remain,
# the run waits, fails with the reason, and keeps the last scored model.
task: {file: line_task.py}
server: {min_clients: 2, wait_for_clients_s: 1}
consumer: {max_rounds: 10}
clients:
  - {name: site, count: 3}
events:
  - {at_round: 2, nf: site-1, action: corrupt, how: nan}
  - {at_round: 3, nf: site-2, action: corrupt, how: shape}
  - {at_round: 5, nf: site-1, action: leave}
  - {at_round: 5, nf: site-2, action: crash}
