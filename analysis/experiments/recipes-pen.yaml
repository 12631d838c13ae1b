# Which settings learn four hops of PEN soonest? Each arm takes 256,000 samples in its batches. The choice is made on
# validation data, with a seed that the study does not use.
family: pen
measure_subtasks: false
sizes: {pairs: 10, hops: 4}
train:
  steps: 8k
  # The published table has the default recipe of version 0.2.
  learning_rate: 3e-3
  weight_decay: 0.1
  other_weight_decay: 0
  decay_share: 0.3
budgets: [32k]
seeds: [10]
arms:
  batch-128: {train: &large {batch_size: 128, steps: 2k}}
  batch-128-four-heads: {train: *large, model: {heads: 4, layers: 4}}
  slow: {train: {muon_learning_rate: 0.007}}
  staged: {curriculum: &staged {size: hops, steps: 1000}}
  staged-shorter: {curriculum: *staged, sizes: &shorter {pairs: null}}
  mixed-shorter: {curriculum: {size: hops, steps: 0}, sizes: *shorter}
