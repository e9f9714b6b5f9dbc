"""A blueprint's `notify:`, through Airflow's notifiers."""

import inspect
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from pkgutil import resolve_name
from typing import Any, cast

from airflow.sdk import BaseNotifier, Context

from headrace.model.errors import UsageError

_SMTP = "airflow.providers.smtp.notifications.smtp.SmtpNotifier"
_SLACK = "airflow.providers.slack.notifications.slack.SlackNotifier"
_SLACK_WEBHOOK = "airflow.providers.slack.notifications.slack_webhook.SlackWebhookNotifier"

# The cause goes in as a variable, so that nothing in it is taken for a template.
_SUBJECT = "{{ headrace_subject }}"
_TEXT = "{{ headrace_subject }}\n{{ headrace_cause }}\n{{ ti.log_url }}"
_HTML = '<p>{{ headrace_subject | e }}</p><pre>{{ headrace_cause | e }}</pre><a href="{{ ti.log_url | e }}">Log</a>'
_DEFAULTS = {
    "subject": _SUBJECT,
    "title": _SUBJECT,
    "html_content": _HTML,
    "text": _TEXT,
    "message": _TEXT,
    "body": _TEXT,
}
_SLACK_DEFAULTS = {"text": _TEXT.replace("cause }}", "cause | replace('&', '&amp;') | replace('<', '&lt;') }}")}


def callbacks(entries: list[dict[str, Any]], subject: str) -> list[Callable[[Context], None]]:
    """One for each entry, so that a notifier that fails stops no other."""
    return [partial(_notify, entry, subject) for entry in entries]


def make_notifier(entry: dict[str, Any]) -> BaseNotifier:
    [(kind, given)] = entry.items()
    arguments = deepcopy(given or {})
    slack = _SLACK_WEBHOOK if "slack_webhook_conn_id" in arguments else _SLACK
    try:
        notifier_class = resolve_name({"smtp": _SMTP, "slack": slack}.get(kind, kind))
    except (ImportError, AttributeError, ValueError) as error:
        fix = "Install apache-airflow-providers-slack." if kind == "slack" else "Check its path, and install it."
        raise UsageError(f"notify: {kind} cannot be imported ({error}). {fix}") from None
    if not (inspect.isclass(notifier_class) and issubclass(notifier_class, BaseNotifier)):
        raise UsageError(f"notify: {kind} is not an Airflow notifier. Name a subclass of BaseNotifier.")
    accepted = inspect.signature(notifier_class).parameters
    defaults: dict[str, Any] = {
        name: template
        for name, template in (_SLACK_DEFAULTS if kind == "slack" else _DEFAULTS).items()
        if name in accepted
    }
    if "template" in arguments:
        defaults.pop("html_content", None)
    try:
        return notifier_class(**defaults | arguments)
    except (TypeError, ValueError) as error:
        raise UsageError(f"notify: {kind} does not take these arguments: {error}") from None


def _notify(entry: dict[str, Any], subject: str, context: Context) -> None:
    cause = str(context.get("exception") or "The task was killed, or its worker was lost.")
    make_notifier(entry)(cast(Context, {**context, "headrace_subject": subject, "headrace_cause": cause}))
