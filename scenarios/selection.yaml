# One client for each reason to be left out. Two of the three that suit are sampled in each round.
task: {file: line_task.py}
server: {min_samples: 100, clients_per_round: 2}
consumer:
  max_rounds: 5
  tacs: ["000001"]
  snssais: [{sst: 1}]
  period: {startTime: "2030-01-01T08:00:00Z", stopTime: "2030-01-01T18:00:00Z"}
clients:
  - {name: suitable, count: 3, tacs: ["000001"], snssais: [{sst: 1}]}
  - {name: other-area, tacs: ["000009"]}
  - {name: other-slice, snssais: [{sst: 2}]}
  - {name: night-only, available: {startTime: "2030-01-01T00:00:00Z", stopTime: "2030-01-01T06:00:00Z"}}
  - {name: other-vendor, allowed_vendors: ["999999"]}
  - {name: overloaded, load: 95}
  - {name: other-event, events: [UE_MOBILITY]}
  - {name: few-samples, data: {samples: 50}}
  - {name: other-model, task: {file: line_task.py, features: 4}}
