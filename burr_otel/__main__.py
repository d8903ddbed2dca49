from burr_otel.cli import run_and_exit

run_and_exit()
