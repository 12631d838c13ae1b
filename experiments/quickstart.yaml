# Does the highest subsequence sum (hss) need more samples than its step-by-step execution (sse),
# and does mixing sse in help? Sized for about five minutes on two cores.
family: hss
scale: laptop
model: 50k
train: {steps: 1000, batch_size: 64}
budgets: [200, 800, 2500, 8k, 25k]
seeds: 2
arms:
  alone: {}
  mixed: {subtasks: 4k}
