# Each client's samples belong to ten users, who consent at a stand-in UDM until they withdraw.
task: {file: line_task.py}
consumer: {max_rounds: 4}
clients:
  - {name: downtown, users: 10}
  - {name: campus, users: 10}
  - {name: suburb, users: 10}
events:
  - {at_round: 2, nf: downtown, action: withdraw_consent, users: 3}
  - {at_round: 3, nf: campus, action: withdraw_consent}
