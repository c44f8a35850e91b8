version: 1
description: "A support message: how urgent it is, which team should take it, and how the customer feels"
questions:
  urgent:
    type: noul
    instructions: Does this message convey urgency?
  team:
    type: choice
    instructions: Which team should handle this?
    criteria:
      billing: Payments, payouts, invoices, charges and refunds
      technical: Bugs, errors, outages and how to use the product
      account: Signing in, passwords, profile and permissions
      sales: Prices, plans and buying
      other: Anything else
  frustration:
    type: score
    instructions: How frustrated is the customer?
    criteria: [Calm, Frustrated, Very angry]
