# An MTLF with no data, and no FL, hands its model to another NWDAF to be trained.
task: {file: line_task.py}
server: {name: mtlf, fl_server: false, trained_by: trainer}
consumer: {max_rounds: 4}
clients:
  - {name: trainer}
  - {name: bystander}
