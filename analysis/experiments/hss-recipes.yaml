# The recipe search for HSS. Recipes are ranked by validation accuracy.
family: hss
measure_subtasks: false
budgets: [8, 256]
seeds: 1
model: 50k
train: {steps: 2500, batch_size: 64, muon_learning_rate: 0.007, eval_every: 500}
arms:
  mixed: {subtasks: 8k}
  subtasks-first: {subtasks: 8k, order: subtasks-first}
  looped-mixed: {subtasks: 8k, model: {share_layers: true}}
  scratchpad: {format: scratchpad}
  scratchpad-withdrawn: {start_from: {task: hss, format: scratchpad}}
  scratchpad-after-subtasks: {format: scratchpad, subtasks: 8k, order: subtasks-first}
  scratchpad-mixed: {format: scratchpad, subtasks: 8k}
  scratchpad-pooled: {format: scratchpad, subtasks: 8k, mixing: samples}
  pencil-mixed: {format: pencil, subtasks: 8k}
