# The hill climber on paper-scale PEN. It needs no GPU, and takes about a minute on two cores.
family: pen
scale: paper
measure_subtasks: false
arms:
  climber: {learner: climber, budgets: [1, 2, 4], seeds: 5}
