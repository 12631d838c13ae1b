# PEN alone and mixed with its sub-tasks, at the sizes of Thomm et al. (2024): the 150M model, plain LLaMA.
# The paper trained each sub-task at one budget; the smaller ones here bracket what it needs.
# Add `--set data.split=iid` for the paper's independent draws.
family: pen
scale: paper
budgets: [100k, 300k, 500k, 750k, 1m]
seeds: 3
tasks:
  cpy: {budgets: [2500, 5k, 10k, 20k]}
  rcpy: {budgets: [2500, 5k, 10k, 20k]}
  pe: {budgets: [15k, 30k, 60k, 120k]}
  pev: {budgets: [25k, 50k, 100k, 200k]}
arms:
  alone: {}
  mixed:
    subtasks: {cpy: 20k, rcpy: 20k, pe: 60k, pev: 100k}
