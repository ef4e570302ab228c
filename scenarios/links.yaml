# Three clients on unlike links. The deadline is on the time that the settings imply, so the
# satellite client misses every round on any machine, however fast or busy.
task: {name: synthetic, parameters: 100000, compute_s: 0.1}
server: {implied_deadline_s: 0.5}
consumer: {max_rounds: 2}
clients:
  - {name: fibre, link: {up_mbps: 500, down_mbps: 1000, delay_ms: 2}}
  - name: cellular
    link: {up_mbps: 50, down_mbps: 200, delay_ms: 15, jitter_ms: 3}
    compute: {slowdown: 2}
  - {name: satellite, link: {up_mbps: 10, down_mbps: 100, delay_ms: 40, loss: 0.01}}
