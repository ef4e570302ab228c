# What compression saves and costs on the demo's CSI autoencoder. Each run is as long as the demo.
scenario: demo
set:
  consumer.test_every: 2
grid:
  compression:
    float32: {}
    13 times smaller: {server.compression: {ratio: 13}}
    40 times smaller: {server.compression: {ratio: 40}}
    sparse: {server.compression: sparse}
seeds: 3
