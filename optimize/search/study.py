"""An Optuna study that several workers can share.

The work is a fixed number of slots. A trial claims the lowest slot that is neither finished nor in a live worker's
hands, so the slot of a worker that died is simply claimed again.
"""

import os
import re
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
MISSED_BEATS = 3


def open_study(name: str, storage: str | None) -> optuna.Study:
    """With no storage the study lives in memory, and a second run rebuilds it from the cached calls."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
    if storage is None:
        return optuna.create_study(study_name=name, direction="maximize")
    heartbeat, url = _heartbeat_seconds(), database_url(storage)
    for attempts_left in (2, 1, 0):  # workers that start together race to create the tables
        try:
            with FileLock(cache_folder() / "optuna.lock"):
                database = optuna.storages.RDBStorage(
                    url, heartbeat_interval=heartbeat, grace_period=MISSED_BEATS * heartbeat
                )
                return optuna.create_study(study_name=name, storage=database, direction="maximize", load_if_exists=True)
        except ImportError:
            raise InputError("--storage needs its database driver. For PostgreSQL: uv run --extra postgres …") from None
        except Exception as error:  # each driver has its own errors
            if not attempts_left:
                cause = redacted(str(error)).partition("\n")[0]
                raise InputError(f"Cannot open the study at --storage {redacted(storage)}: {cause}") from None
            time.sleep(1)
    raise AssertionError("unreachable")


def database_url(storage: str) -> str:
    """Hosting services hand out `postgres://`, which SQLAlchemy does not know."""
    return re.sub(r"^postgres(?:ql)?(\+\w+)?://", lambda url: f"postgresql{url[1] or '+psycopg'}://", storage)


def finished(study: optuna.Study) -> list[FrozenTrial]:
    """One finished trial for each slot, in slot order."""
    trials = [trial for trial in study.get_trials(deepcopy=False, states=FINISHED) if "slot" in trial.user_attrs]
    return sorted({t.user_attrs["slot"]: t for t in reversed(trials)}.values(), key=lambda t: t.user_attrs["slot"])


def fill_slots(study: optuna.Study, slots: int, work: Callable[[optuna.Trial, int], float]) -> None:
    """Return once every slot is finished, by this worker or another."""
    first_seen: dict[int, float] = {}

    def running() -> list[FrozenTrial]:
        """Optuna never gives up on a trial that died before its first heartbeat, and so before it chose a slot."""
        optuna.storages.fail_stale_trials(study)
        trials, now = study.get_trials(deepcopy=False, states=[TrialState.RUNNING]), time.monotonic()
        patience = MISSED_BEATS * _heartbeat_seconds()
        return [t for t in trials if "slot" in t.user_attrs or now - first_seen.setdefault(t.number, now) < patience]

    def free_slots() -> list[int]:
        taken = {trial.user_attrs.get("slot") for trial in (*running(), *finished(study))}
        return [slot for slot in range(slots) if slot not in taken]

    def objective(trial: optuna.Trial) -> float:
        while any(t.number < trial.number and "slot" not in t.user_attrs for t in running()):
            time.sleep(POLL_SECONDS / 10)  # earlier trials choose first
        if not (free := free_slots()):
            raise optuna.TrialPruned
        if isinstance(storage := study._storage, optuna.storages.RDBStorage):
            storage.record_heartbeat(trial._trial_id)  # Optuna's own first one comes from a thread, maybe too late
        trial.set_user_attr("slot", free[0])
        return work(trial, free[0])

    while len(finished(study)) < slots:
        if free_slots():
            study.optimize(objective, n_trials=1)
        else:
            time.sleep(POLL_SECONDS)


def _heartbeat_seconds() -> int:
    return int(os.environ.get("DEMUR_HEARTBEAT_SECONDS", "10"))
