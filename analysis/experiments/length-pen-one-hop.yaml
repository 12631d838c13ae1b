# Reference runs for replaying the rule of `steps: auto`. Their accuracy is flat for three doublings or more.
family: pen
sizes: {hops: 1, pairs: null}
measure_subtasks: false
train: {patience: 2, max_steps: 32k}
arms:
  alone: {budgets: [400], seeds: 2}
  fewer: {budgets: [320], seeds: [1]}
