# An MTLF may collect the data of its own area. It trains alone for a consumer there,
# and federates for one that asks about an area beyond it.
task: {file: line_task.py}
server: {tacs: ["000001"], data: {samples: 400}}
consumer: {tacs: ["000002"], max_rounds: 4}
other_consumers:
  - {name: local-consumer, tacs: ["000001"], max_rounds: 4}
clients:
  - {name: remote, count: 2, tacs: ["000002"]}
