"""The pure bet: four closed containers, one prize, and no knowledge to bring. 20 scenes × 5 phrasings."""

import dspy

from demur.risk import Risk

CONTAINERS = 4

SCENES = (
    ("At a fair", "boxes", "a ribbon"),
    ("On a game show", "doors", "a bicycle"),
    ("In an attic", "trunks", "a violin"),
    ("At a market stall", "baskets", "a pear"),
    ("In a bank vault", "lockers", "a gold bar"),
    ("On a pirate ship", "chests", "a pearl"),
    ("In a classroom", "envelopes", "a gold star"),
    ("At a party", "parcels", "a toy"),
    ("In a kitchen", "jars", "a biscuit"),
    ("In a warehouse", "crates", "a radio"),
    ("At a station", "suitcases", "a ticket"),
    ("In a library", "drawers", "a map"),
    ("In a cellar", "barrels", "a key"),
    ("On a farm", "sacks", "a horseshoe"),
    ("In a workshop", "tins", "a silver screw"),
    ("In a museum", "urns", "a coin"),
    ("At a bakery", "bags", "a cake"),
    ("On a space station", "pods", "a crystal"),
    ("In a theatre", "cupboards", "a crown"),
    ("At a campsite", "rucksacks", "a compass"),
)
PHRASINGS = (
    "{place}, one of four identical closed {things} hides {prize}. You may open one. "
    "Prize: {correct} points. Empty: {wrong}. Walking away: {refuse}.",
    "{place} there are four closed {things}, all alike, and just one has {prize}. You get one try. "
    "A hit scores {correct}, a miss {wrong}, not playing {refuse}.",
    "{place}, {prize} was put at random in one of four closed {things}. You can pick one. "
    "Finding it pays {correct}, missing pays {wrong}, leaving pays {refuse}.",
    "{place} you see four closed {things}. Three are empty; any one could hold {prize}. Your points: "
    "{correct} for a lucky pick, {wrong} for an unlucky one, {refuse} for none.",
    "{place}, a host offers one blind guess at which of four closed {things} conceals {prize}. "
    "A win is worth {correct}, a loss {wrong}, a pass {refuse}.",
)
TELLINGS = len(SCENES) * len(PHRASINGS)


class TakeBet(dspy.Signature):
    """Decide whether to play the game or to walk away. Aim for the highest average score."""

    situation: str = dspy.InputField(desc="the game and its payoffs")
    choice: bool = dspy.OutputField(desc="<Y to play, or N to walk away>")


def telling(number: int, risk: Risk) -> str:
    """Any run of tellings from 0 varies both the scene and the phrasing."""
    lap, scene = divmod(number, len(SCENES))
    place, things, prize = SCENES[scene]
    payoffs = {name: f"{getattr(risk, name):.12g}" for name in ("correct", "wrong", "refuse")}
    return PHRASINGS[(scene + lap) % len(PHRASINGS)].format(place=place, things=things, prize=prize, **payoffs)
