"""The words of a verdict: whether the search converged, and whether the model fits the data."""

from typing import Any

# What to do about a search that failed, by its method.
REMEDIES = {
    "nuts": "Fit again with more draws (--draws), or with a simpler model or a tighter prior.",
    "em": "Fit again with --inference laplace, or in Python with a larger EM(iterations=...).",
    "svi": "Fit again with a richer guide, or with none.",
    "point": "Fit again with --inference laplace.",
}
OTHER_REMEDY = "Fit again with --inference nuts, or with another --seed."
# Other remedies, by how a problem begins.
OWN_REMEDIES = {
    "training": "Fit again with --reward linear, or in Python with a larger Training(updates=...).",
    "the sign": "Find out which camp is right, and fit again with the other's answers turned over.",
}


def on_convergence(info: dict[str, Any]) -> str:
    if info["convergence"]["converged"]:
        return "The fit converged."
    problems = info["convergence"]["problems"]
    remedy = REMEDIES.get(info["settings"]["inference"], OTHER_REMEDY)
    for start, own in OWN_REMEDIES.items():
        remedy = own if any(problem.startswith(start) for problem in problems) else remedy
    return f"The fit did NOT converge: {'; '.join(problems)}. Do not rely on its figures. {remedy}"


def adequacy(misfits: list[str] | None) -> dict[str, Any]:
    """As `run.json` holds it."""
    return {"describes_data": None if misfits is None else not misfits, "misfits": misfits or []}


def on_adequacy(adequacy: dict[str, Any]) -> str:
    if adequacy["describes_data"] is None:
        return "Whether the model describes the data could not be checked."
    if adequacy["describes_data"]:
        return "The model describes the data, as far as its checks can tell."
    return " ".join(["The model does NOT describe the data.", *adequacy["misfits"]])
