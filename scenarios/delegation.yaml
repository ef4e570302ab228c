# The consumer's MTLF cannot aggregate. Of two FL servers it picks the one that is doing FL
# already, which its local configuration started.
task: {file: line_task.py, compute_s: 0.05}
server: {name: mtlf, fl_server: false}
other_servers:
  - {name: idle-server}
  - {name: working-server, autostart: true}
consumer: {max_rounds: 10}
clients:
  - {name: site, count: 2}
