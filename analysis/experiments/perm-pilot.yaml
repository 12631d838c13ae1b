# Which settings let direct training learn PERM from plentiful data?
family: perm
measure_subtasks: false
budgets: [128k]
seeds: 2
sizes: {words: [4, 5]}
train: {steps: 3000, muon_learning_rate: 0.007, eval_every: 250}
arms:
  alone: {}
