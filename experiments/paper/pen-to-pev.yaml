# Decomposition: does a model that has learned PEN learn its sub-task PEV from fewer samples?
family: pen
scale: paper
budgets: [5k, 10k, 25k, 50k, 100k, 200k]
seeds: 3
arms:
  from-pen:
    task: pev
    start_from: {task: pen, budget: 1m}
