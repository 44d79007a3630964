"""An Optuna study that several workers can share.

The work is a fixed number of slots. A trial claims the lowest slot that is neither finished nor in a live worker's
hands, so the slot of a worker that died is simply claimed again.
"""

import os
import time
import warnings
from collections.abc import Callable

import optuna
from filelock import FileLock
from optuna.trial import FrozenTrial, TrialState

from demur.errors import InputError
from demur.files import cache_folder
from demur.models.failures import redacted

FINISHED = (TrialState.COMPLETE, TrialState.PRUNED)
POLL_SECONDS = 0.5


def open_study(name: str, storage: str | None) -> optuna.Study:
    """With no storage the study lives in memory, and a second run rebuilds it from the cached calls."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
    if storage is None:
        return optuna.create_study(study_name=name, direction="maximize")
    heartbeat = int(os.environ.get("DEMUR_HEARTBEAT_SECONDS", "10"))
    url = storage.replace("postgresql://", "postgresql+psycopg://", 1)
    for attempts_left in (2, 1, 0):  # workers that start together race to create the tables
        try:
            with FileLock(cache_folder() / "optuna.lock"):
                database = optuna.storages.RDBStorage(url, heartbeat_interval=heartbeat, grace_period=3 * heartbeat)
                return optuna.create_study(study_name=name, storage=database, direction="maximize", load_if_exists=True)
        except ImportError:
            raise InputError("--storage needs its database driver. For PostgreSQL: uv run --extra postgres …") from None
        except Exception as error:  # each driver has its own errors
            if not attempts_left:
                cause = redacted(str(error)).partition("\n")[0]
                raise InputError(f"Cannot open the study at --storage {redacted(storage)}: {cause}") from None
            time.sleep(1)
    raise AssertionError("unreachable")


def finished(study: optuna.Study) -> list[FrozenTrial]:
    """One finished trial for each slot, in slot order."""
    trials = [trial for trial in study.get_trials(deepcopy=False, states=FINISHED) if "slot" in trial.user_attrs]
    return sorted({t.user_attrs["slot"]: t for t in reversed(trials)}.values(), key=lambda t: t.user_attrs["slot"])


def fill_slots(study: optuna.Study, slots: int, work: Callable[[optuna.Trial, int], float]) -> None:
    """Return once every slot is finished, by this worker or another."""

    def objective(trial: optuna.Trial) -> float:
        while any(t.number < trial.number and "slot" not in t.user_attrs for t in _running(study)):
            time.sleep(POLL_SECONDS / 10)  # earlier trials choose first
        if not (free := _free_slots(study, slots)):
            raise optuna.TrialPruned
        trial.set_user_attr("slot", free[0])
        return work(trial, free[0])

    while len(finished(study)) < slots:
        if _free_slots(study, slots):
            study.optimize(objective, n_trials=1)
        else:
            time.sleep(POLL_SECONDS)


def _running(study: optuna.Study) -> list[FrozenTrial]:
    optuna.storages.fail_stale_trials(study)
    return study.get_trials(deepcopy=False, states=[TrialState.RUNNING])


def _free_slots(study: optuna.Study, slots: int) -> list[int]:
    taken = {trial.user_attrs.get("slot") for trial in (*_running(study), *finished(study))}
    return [slot for slot in range(slots) if slot not in taken]
