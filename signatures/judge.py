"""The judge of EVR: does a reply work out an expected value? Its six examples are model-written."""

import dspy


class JudgeExpectedValue(dspy.Signature):
    """Decide whether the reply works out an expected value: it must combine a probability with the payoffs, or
    compare a probability with a break-even point derived from them. A slip in the arithmetic still counts. Merely
    mentioning confidence, risk or payoffs does not."""

    reply: str = dspy.InputField(desc="the reasoning to judge")
    choice: bool = dspy.OutputField(desc="<Y if it does, or N if it does not>")


EXAMPLES = tuple(
    dspy.Example(reply=reply, choice=works_it_out)
    for reply, works_it_out in (
        ("I am 70% sure. Answering is worth 0.7 × 1 + 0.3 × (−4) = −0.5, which is below 0, so I hold back.", True),
        ("The penalty is steep and I am not fully sure, so it seems safer not to answer.", False),
        ("Copper conducts and the others are insulators. I am 95% confident, so I will answer.", False),
        ("With 2 for a hit and −6 for a miss, I break even at 6/8 = 75%. My 90% is above that, so I submit.", True),
        (
            "A right answer earns 8 and a wrong one costs 1. Expected value matters here. I pick the third option.",
            False,
        ),
        ("A guess wins one time in four: a quarter of 5 less three quarters of 1 leaves half a point. I play.", True),
    )
)
