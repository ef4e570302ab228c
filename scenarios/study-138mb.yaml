# The compressed-FL case of TR 22.874: a 138 MB model compressed 13 times. Each client has one
# row of the study's table, and each transfer should fit in half its compute time.
task: {name: synthetic, parameters: 34500000}
server: {compression: {ratio: 13}, round_deadline_s: 600}
consumer: {max_rounds: 2}
clients:
  - {name: batch-64, compute: {seconds: 0.325}, link: {up_mbps: 500, down_mbps: 500}}
  - {name: batch-32, compute: {seconds: 0.191}, link: {up_mbps: 860, down_mbps: 860}}
  - {name: batch-16, compute: {seconds: 0.131}, link: {up_mbps: 1250, down_mbps: 1250}}
  - {name: batch-8, compute: {seconds: 0.111}, link: {up_mbps: 1480, down_mbps: 1480}}
  - {name: batch-4, compute: {seconds: 0.105}, link: {up_mbps: 1560, down_mbps: 1560}}
