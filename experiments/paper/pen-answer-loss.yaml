# The loss on all tokens (`alone`), as in the paper, against the loss on the answer only.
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
  answer-only: {train: {loss: answer}}
