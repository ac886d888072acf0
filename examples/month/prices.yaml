# Made-up prices, for an hour of one GPU or core.
currency: USD
flavors:
  reserved:
    perHour: {nvidia.com/gpu: 1.60}
    paidWhenUnused: true
  on-demand:
    perHour: {nvidia.com/gpu: 4.50}
  system:
    perHour: {cpu: 0.04}
