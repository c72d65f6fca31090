"""Results that a test makes up."""

from dataclasses import replace

from torchgate.model.results import Results, State

RECORDS = ("limits", "origin", "selection", "fingerprint")


def changed(results, interrupted=None, **fields):
    """A copy. Each field goes to the record that has it."""
    for name in RECORDS:
        own = {key: fields.pop(key) for key in vars(getattr(results, name)) if key in fields}
        fields[name] = replace(getattr(results, name), **own)
    results = replace(results, **fields)
    if interrupted is not None:
        results.end(interrupted)
    return results


def ended(**fields):
    return changed(Results(state=State.ENDED), **fields)
