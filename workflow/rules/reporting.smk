rule table:
    """Write an experiment's table, with its intervals, its paired tests and its decision."""
    input:
        lambda wildcards: dag.inputs_of("table", wildcards.table),
    output:
        report("results/{table}.csv", category="Tables", labels={"table": "{table}"}),
        multiext("results/{table}", ".long.csv", ".tests.csv", ".md", ".tex"),
        multiext("results/{table}", ".classes.csv", ".confusions.csv", ".groups.csv", ".wins.csv"),
        multiext("results/{table}", ".decision.txt", ".decision.csv"),
    log:
        "results/logs/tables/{table}.log",
    wildcard_constraints:
        table=dag.pattern(lambda layout: layout.decides),
    localrule: True
    conda:
        dag.environment()
    params:
        circles=dag.command,
        spec=lambda wildcards: dag.spec("table", wildcards.table),
    shell:
        "{params.circles} table {params.spec} --log {log:q}"


# The paper's other tables study one method, and end in no decision.
use rule table as ablation_table with:
    output:
        report("results/{table}.csv", category="Tables", labels={"table": "{table}"}),
        multiext("results/{table}", ".long.csv", ".tests.csv", ".md", ".tex"),
        multiext("results/{table}", ".classes.csv", ".confusions.csv", ".groups.csv", ".wins.csv"),
    wildcard_constraints:
        table=dag.pattern(lambda layout: layout.table and not layout.decides),
    localrule: True  # `use rule` does not inherit this


use rule table as selection_table with:
    output:
        report("results/{table}.csv", category="Tables", labels={"table": "{table}"}),
        multiext("results/{table}", ".tests.csv", ".md", ".tex"),
    wildcard_constraints:
        table=dag.pattern(lambda layout: layout.of_selections),
    localrule: True


# This rule writes plain CSV files: the data behind a figure, the diagnostics, and the comparison with the paper.
use rule table as listing with:
    output:
        "results/{table}.csv",
    wildcard_constraints:
        table=dag.pattern(lambda layout: not (layout.table or layout.page or layout.of_selections)),
    localrule: True


use rule table as verdict with:
    output:
        "results/{table}.md",
    wildcard_constraints:
        table=dag.pattern(lambda layout: layout.page),
    localrule: True


rule figure:
    """Draw an experiment's figure."""
    input:
        lambda wildcards: dag.inputs_of("figure", wildcards.figure),
    output:
        multiext("results/{figure}", ".pdf", ".svg"),
        report("results/{figure}.png", category="Figures", labels={"figure": "{figure}"}),
    log:
        "results/logs/figures/{figure}.log",
    wildcard_constraints:
        figure=dag.pattern(lambda layout: layout.plot),
    localrule: True
    conda:
        dag.environment()
    params:
        circles=dag.command,
        spec=lambda wildcards: dag.spec("figure", wildcards.figure),
    shell:
        "{params.circles} figure {params.spec} --log {log:q}"


rule report_page:
    """Write the report."""
    input:
        lambda _: dag.inputs_of("report", "report"),
    output:
        "results/report.html",
    log:
        "results/logs/report.log",
    localrule: True
    conda:
        dag.environment()
    params:
        circles=dag.command,
        spec=lambda _: dag.spec("report", "report"),
    shell:
        "{params.circles} report {params.spec} --log {log:q}"
