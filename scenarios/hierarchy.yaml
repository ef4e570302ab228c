# `region` aggregates the clients within its area, and is one client to the server.
task: {file: line_task.py}
consumer: {max_rounds: 4}
clients:
  - {name: city, tacs: ["000001"], data: {samples: 300}}
  - {name: village, tacs: ["000002"], data: {samples: 100}}
  - {name: farm, tacs: ["000003"], data: {samples: 200}}
  - {name: region, tacs: ["000002", "000003"], aggregates: {min_clients: 2}}
