# The paper's auxiliary heads on the 28M model. `alone` is the control that it lacks: the same model without heads.
family: pen
scale: paper
model: 28m
budgets: [100k, 200k, 300k, 500k, 1m]
seeds: 3
tasks:
  cpy: {budgets: [2500, 5k, 10k, 20k]}
  rcpy: {budgets: [2500, 5k, 10k, 20k]}
  pe: {budgets: [15k, 30k, 60k, 120k]}
  pev: {budgets: [25k, 50k, 100k, 200k]}
arms:
  alone: {}
  aux-heads: {model: {aux_heads: true}}
