# MUL alone and mixed with its sub-tasks, at the sizes of Thomm et al. (2024).
# Short problems repeat in the paper's independent draws: `--set data.split=iid` reports how often.
family: mul
scale: paper
budgets: [200k, 400k, 800k, 1.6m]
seeds: 3
tasks:
  dmul: {budgets: [2500, 5k, 10k, 20k]}
  add: {budgets: [47500, 95k, 190k, 380k]}
arms:
  alone: {}
  mixed:
    subtasks: {dmul: 10k, add: 190k}
