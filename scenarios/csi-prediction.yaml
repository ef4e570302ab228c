# The next eigenvectors from the last four, 5 ms apart, for users in traffic.
task: {name: csi-prediction, observed: 4, predicted: 1}
consumer:
  max_rounds: 12
clients:
  - {name: avenue, data: {channel: UMa, samples: 256, speed_kmh: 30}}
  - {name: side-street, data: {channel: UMi, samples: 256, speed_kmh: 20}}
