# A small core to try a consumer of your own against: nwdaf-fl up examples/core.yaml
task: {file: ../scenarios/line_task.py}
nrf: {port: 29510}
consumer: {max_rounds: 5}
processes: 1
clients:
  - {name: site, count: 2}
