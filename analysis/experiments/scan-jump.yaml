# How many composed `jump` commands does a model need, given the rest of SCAN and `jump` by itself?
# They come from the published test file, whose hash keeps them apart from those that are validated and tested.
family:
  name: scan-jump
  tag: scan
  composed: {jump: ../../data/scan/tasks_test_addprim_jump.txt}
  subtasks:
    parts: {train: ../../data/scan/tasks_train_addprim_jump.txt}
measure_subtasks: false
data: {tokenizer: word}
train:
  # The published table has the default recipe of version 0.2.
  learning_rate: 3e-3
  weight_decay: 0.1
  other_weight_decay: 0
  decay_share: 0.3
budgets: [8, 16, 32]
arms:
  # 100,000 samples are presented, as by Lake and Baroni. The composed commands are a tenth of each batch.
  as-published: {train: {steps: 3125, stop_at: null}, subtasks: {parts: {budget: all, weight: 9}}}
