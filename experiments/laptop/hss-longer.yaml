# Does HSS, learned on 4 or 5 digits, carry over to longer inputs?
family: hss
train: {max_steps: 64k}
model: 50k
measure_subtasks: false
budgets: [750, 3k, 12k]
tests:
  longer: {sizes: {digits: [6, 9]}}
