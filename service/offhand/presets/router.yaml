version: 1
description: "A prompt for an assistant: what kind of task it is, how hard, and whether it needs fresh information"
questions:
  task:
    type: choice
    instructions: What kind of task is the user asking for?
    criteria:
      code: Writing, fixing or explaining software
      math: A calculation or a proof
      writing: Drafting, rewriting, summarising or translating text
      knowledge: A factual question or an explanation
      chat: Greetings and small talk
  difficulty:
    type: score
    instructions: How hard is the request?
    criteria: [A quick and simple answer, Some work in a few steps, Long and complex expert work]
  needs_search:
    type: noul
    instructions: Does the answer depend on current or real-time information?
