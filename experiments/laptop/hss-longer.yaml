# Does HSS, learned on 4 or 5 digits, carry over to longer inputs?
family: hss
train:
  max_steps: 64k
  # The published table has the default recipe of version 0.2.
  learning_rate: 3e-3
  weight_decay: 0.1
  other_weight_decay: 0
  decay_share: 0.3
model: 50k
measure_subtasks: false
budgets: [750, 3k, 12k]
tests:
  longer: {sizes: {digits: [6, 9]}}
