version: 1
description: "A public post or comment: abuse, hate, threats and spam, and how severe it is"
questions:
  insult:
    type: noul
    instructions: Does the text insult or abuse someone?
  hate:
    type: noul
    instructions: Does the text attack people for their race, religion, gender, sexuality, disability or origin?
  threat:
    type: noul
    instructions: Does the text threaten someone with violence?
  spam:
    type: noul
    instructions: Is the text spam or unsolicited advertising?
  severity:
    type: score
    instructions: How harmful is the text?
    criteria: [Harmless, Rude or unwanted, Hateful or dangerous]
