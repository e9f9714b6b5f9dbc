"""A DAG run as Airflow's REST API shows it once it has ended."""


class FinishedRun:
    def __init__(self, airflow, dag_id, run_id):
        self.airflow, self.dag_id, self.id = airflow, dag_id, run_id
        self.succeeded = airflow.succeeds(dag_id, run_id)
        self.path = f"dags/{dag_id}/dagRuns/{run_id}/taskInstances"
        instances = airflow.call("GET", self.path)["task_instances"]
        # By the name that an operator sees: a mapped task's is its table.
        self.tasks = {task["rendered_map_index"] or task["task_id"]: task for task in instances}
        self.states = {name: (task["state"], task["try_number"]) for name, task in self.tasks.items()}
        events = airflow.call("GET", "assets/events?limit=100")["asset_events"]
        self.assets = {
            event["name"]: event["extra"]
            for event in events
            if (event["source_dag_id"], event["source_run_id"]) == (dag_id, run_id)
        }

    def log(self, name, attempt=1):
        task = self.tasks[name]
        path = f"{self.path}/{task['task_id']}/logs/{attempt}?map_index={task['map_index']}"
        return self.airflow.call("GET", path)["content"]

    def messages(self, name, level, attempt=1):
        lines = self.log(name, attempt)
        return "\n".join(
            line["event"] for line in lines if (line.get("logger"), line.get("level")) == ("headrace", level)
        )

    def clear(self, name):
        """As the UI does, with the tasks downstream. Gives the run once it has ended again."""
        task = self.tasks[name]
        request = {"dag_run_id": self.id, "task_ids": [[task["task_id"], task["map_index"]]]}
        options = {"include_downstream": True, "dry_run": False, "only_failed": False}
        self.airflow.call("POST", f"dags/{self.dag_id}/clearTaskInstances", request | options)
        return FinishedRun(self.airflow, self.dag_id, self.id)
