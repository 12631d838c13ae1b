# Which recipe learns PERM best from about a quarter of the samples that direct training needs?
# The choice is made on validation data, with a seed that the studies do not use.
family: perm
sizes: {words: [4, 5]}
measure_subtasks: false
train:
  max_steps: 8k
  # The published table has the default recipe of version 0.2.
  learning_rate: 3e-3
  weight_decay: 0.1
  other_weight_decay: 0
  decay_share: 0.3
budgets: [640]
seeds: [10]
arms:
  renaming: {data: &renamed {relabel: true}}
  renaming-decay: {data: *renamed, train: &decay {weight_decay: 0.5}}
  renaming-looped: {data: *renamed, model: &looped {width: 96, feed_forward: 192, layers: 4, share_layers: true}}
  renaming-curriculum: {data: *renamed, curriculum: words}
  plain: {}
  # Problems of 4 or 5 words have so few shapes that the test set of `renaming` is left with the rare ones.
  six-words-renaming: {sizes: &six {words: 6}, data: *renamed, budgets: [1600]}
  six-words-plain: {sizes: *six, budgets: [4800]}
