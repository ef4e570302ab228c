# One server runs three FL processes: for two areas, and for a second Analytics ID.
# The two consumers in the north want the same model, and share a process.
task: {file: line_task.py}
server:
  other_tasks: [{name: synthetic, parameters: 1000}]
consumer: {name: north-1, tacs: ["000001"], max_rounds: 4}
other_consumers:
  - {name: north-2, tacs: ["000001"], max_rounds: 4}
  - {name: south, tacs: ["000002"], max_rounds: 4}
  - {name: everywhere, task: {name: synthetic}, max_rounds: 3}
clients:
  - {name: hill, count: 2, tacs: ["000001"], other_tasks: [{task: {name: synthetic}}]}
  - {name: coast, count: 2, tacs: ["000002"], data: {slope: -1}, other_tasks: [{task: {name: synthetic}}]}
