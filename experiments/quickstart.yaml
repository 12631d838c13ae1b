# Does the highest subsequence sum (hss) need more samples than its step-by-step execution (sse),
# and does mixing sse in help? Sized for about five minutes on two cores.
family: hss
scale: laptop
model: 50k
train: {steps: 800, batch_size: 64}
budgets: [400, 1600, 6k, 25k]
seeds: 2
tasks:
  sse: {budgets: [200, 800, 3k]}
arms:
  alone: {}
  # A quarter of each batch is sse.
  mixed: {subtasks: {sse: {budget: 4k, weight: 0.33}}}
