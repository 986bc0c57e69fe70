rule table:
    input:
        lambda wildcards: dag.cells(wildcards.table),
    output:
        report("results/{table}.csv", category="Tables", labels={"table": "{table}"}),
        multiext("results/{table}", ".long.csv", ".tests.csv", ".md", ".tex"),
    log:
        "results/logs/tables/{table}.log",
    wildcard_constraints:
        table=dag.pattern(targets.is_table),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        spec=lambda wildcards: dag.spec(wildcards.table),
        code=code_hash("publish"),
    shell:
        "circles-job table {params.spec} --log {log}"


# The data behind a figure, the diagnostics, and the comparison with the paper.
use rule table as listing with:
    output:
        "results/{table}.csv",
    wildcard_constraints:
        table=dag.pattern(lambda layout: not targets.is_table(layout)) + "|comparison",
    localrule: True  # it is not inherited


rule figure:
    input:
        lambda wildcards: dag.plot_inputs(wildcards.figure),
    output:
        "results/{figure}.pdf",
        report("results/{figure}.png", category="Figures", labels={"figure": "{figure}"}),
    log:
        "results/logs/figures/{figure}.log",
    wildcard_constraints:
        figure=dag.pattern(targets.is_plotted),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        spec=lambda wildcards: dag.spec(wildcards.figure),
        code=code_hash("publish"),
        style=lambda _: dag.style_hash,
    shell:
        "circles-job figure {params.spec} --log {log}"


rule report_page:
    input:
        lambda _: dag.cells("report"),
    output:
        "results/report.html",
    log:
        "results/logs/report.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        spec=lambda _: dag.spec("report"),
        code=code_hash("publish"),
    shell:
        "circles-job report {params.spec} --log {log}"
