# How many of PERM's usual test problems are renamings of a training sample? The answer is `overlap`, so one step will do.
family: perm
sizes: {words: 6}
measure_subtasks: false
data: {split: iid}
train:
  steps: 1
  # The published table has the default recipe of version 0.2.
  learning_rate: 3e-3
  weight_decay: 0.1
  other_weight_decay: 0
  decay_share: 0.3
seeds: [20]
arms:
  renaming: {data: {relabel: true}, budgets: [800, 2500]}
