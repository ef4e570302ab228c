# Strategies on skewed data. With alpha 0.05, a few of the ten digits make up most of a client's.
scenario:
  task: {file: digits_task.py}
  partition: {data: {}, alpha: 0.05}
  server: {clients_per_round: 4}
  consumer: {max_rounds: 20, test_every: 1}
  clients:
    - {name: cell, count: 10}
grid:
  partition.alpha: [0.05, 10]
  strategy:
    FedAvg: {}
    FedProx: {server.strategy: {name: FedProx, proximal_mu: 0.1}}
    FedAdam: {server.strategy: {name: FedAdam, eta: 0.3}}
    FedMedian: {server.strategy: {name: FedMedian}}
seeds: 5
references: true
