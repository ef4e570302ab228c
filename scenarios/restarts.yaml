# Every kind of NF is killed. The model is the same, bit for bit, as with `--set events=[]`.
task: {file: line_task.py}
server:
  strategy: {name: FedAdam}
consumer: {max_rounds: 7}
clients:
  - {name: site, count: 3}
events:
  - {at_round: 2, nf: server, action: restart}
  - {at_round: 3, nf: site-2, action: restart}
  - {at_round: 4, nf: consumer, action: restart}
  - {at_round: 5, nf: nrf, action: restart}
  - {at_round: 6, nf: nrf, action: crash}
  - {at_round: 7, nf: consumer, action: restart}
