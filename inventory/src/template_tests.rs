//! What is particular to Muster's templates. tests/tests/tools/templates.rs compares the rest with real Ansible.

use crate::{
    site_tests::{only_error, site},
    tests::{content, spec},
};

const INVENTORY: &str = "vars: {flag: true, half: 0.5, none: null, list: [1, true, a], map: {b: 1, a: 2}}
secrets: {s: {}}
networks: {lan: [10.0.0.0/16]}
nodes: {'n[1-3]': {config: {vars: {rack: r1}, expect: {gpus: 4}}}, one: {config: {files: {/f: {source: t/main}}}}}
pools: {p: {names: 'p[01-08]', allow_from: [lan], config: {expect: {cpus: 96}}}}";

fn rendered(template: &str) -> String {
    content(&spec(&site(INVENTORY, &[("t/main", template)]), "one"), "/f")
}

#[test]
fn a_value_renders_the_same_way_wherever_it_stands() {
    for (value, text) in [("vars.flag", "true"), ("vars.half", "0.5"), ("vars.list", "[1, true, 'a']")] {
        for form in
            ["V", "'' ~ V", "V | string", "[V] | join", "'%s' % (V,)", "'{}'.format(V)", "''.join([V])", "V | trim"]
        {
            assert_eq!(rendered(&format!("{{{{ {} }}}}", form.replace('V', value))), text, "{form} of {value}");
        }
    }
}

#[test]
fn templates_see_other_nodes_pools_and_networks() {
    for (expression, text) in [
        ("nodes.n2.vars.rack", "r1"),
        ("nodes['n3'].expect.gpus * 2", "8"),
        ("roles.all | selectattr('vars.rack', 'defined') | nodeset", "n[1-3]"),
        ("nodes | list", "['n1', 'n2', 'n3', 'one']"),
        ("[pools.p.names, pools.p.max, pools.p.expect.cpus]", "['p[01-08]', 8, 96]"),
        ("(pools.p.nodes[:2] + ['p[07-08]']) | nodeset", "p[01-02,07-08]"),
        ("networks.lan | join(',')", "10.0.0.0/16"),
        ("vars.no.such['parent'][0] | default('d')", "d"),
        ("vars.map | list", "['b', 'a']"),
    ] {
        assert_eq!(rendered(&format!("{{{{ {expression} }}}}")), text, "{expression}");
    }
}

#[test]
fn only_a_j2_file_has_ansibles_white_space_and_bare_names() {
    let text = "{% if vars.flag %}\nyes\n{% endif %}\n";
    let files = [("a", text), ("a.j2", text), ("b.j2", "{{ half }}\r\n")];
    let main = "vars: {flag: true, half: 0.5}
nodes: {n1: {config: {files: {/a: {source: a}, /aj: {source: a.j2}, /bj: {source: b.j2}}}}}";
    let spec = spec(&site(main, &files), "n1");
    assert_eq!(["/a", "/aj", "/bj"].map(|path| content(&spec, path)), ["\nyes\n\n", "yes\n", "0.5\n"]);
}

#[test]
fn a_default_does_not_hide_that_ansibles_own_variables_are_missing() {
    let main = "vars: {ansible_memtotal_mb: 4}\nnodes: {n1: {config: {files: {/f: {source: a.j2}}}}}";
    for name in ["groups['compute']", "inventory_hostname", "ansible_processor_vcpus"] {
        let found = only_error(main, &[("a.j2", &format!("{{{{ {name} | default(1) }}}}"))]);
        assert!(found.contains("Ansible's own"), "{found}");
    }
    let text = "{% set groups = 3 %}{{ [ansible_managed | d(1), ansible_user | d(2), groups, ansible_memtotal_mb] }}";
    assert_eq!(content(&spec(&site(main, &[("a.j2", text)]), "n1"), "/f"), "[1, 2, 3, 4]");
}

#[test]
fn an_included_file_is_found_beside_its_includer_and_may_hold_a_secret() {
    let files = [
        ("t/main", "{% from 'lib/macros' import line %}{{ line(1) }} {% include 'lib/part' %}"),
        ("t/lib/macros", "{% macro line(n) %}<{{ n }}>{% endmacro %}"),
        ("t/lib/part", "{% include 'inner' %}"),
        ("t/lib/inner", "{{ node.name }} {{ secret('s') }}"),
    ];
    assert_eq!(content(&spec(&site(INVENTORY, &files), "one"), "/f"), "<1> one <secret s>");
}

#[test]
fn each_mistake_names_its_place_and_cause() {
    let parts = [("t/bad", "\n\n{{ vars.nope }}"), ("t/secret", "{{ secret('s') }}")];
    for (template, cause) in [
        ("\n{{ 'a' ~ {'k': 1} ~ vars.flga }}", "t/main:2:"),
        ("{% include 'bad' %}", "t/bad:3:"),
        ("{% include 'missing' %}", "missing"),
        ("{% include 'main' %}", "recursion"),
        ("{% filter upper %}{% include 'secret' %}{% endfilter %}", "opaque"),
        ("{{ inventory_hostname }}", "write `node.name`"),
        ("{{ flag }}", "did you mean `vars.flag`?"),
        ("{{ 'rm -rf %s/*' % vars.none }}", "`vars.none`"),
        ("{{ vars.none | quote }}", "`vars.none`"),
        ("{{ vars.nope | to_json }}", "undefined"),
        ("{{ vars.nope | ternary(1, 2) }}", "undefined"),
        ("{{ 'a' | regex_replace('(', '') }}", "regular expression"),
        ("{{ 'a' | ipaddr }}", "ipaddr"),
        ("{{ roles.all | selectattr('nmae', 'eq', 'n1') | list }}", "did you mean `name`?"),
        ("{{ roles.all | rejectattr('vars.rakc') | list }}", "rakc"),
        ("{{ roles.all | sort(attribute='nmae') }}", "did you mean `name`?"),
        ("{% for x in vars.lst %}{% endfor %}", "did you mean `list`?"),
        ("{{ range(vars.lst) }}", "`vars.lst` is undefined"),
        ("{% if true and ('8') > 16 %}{% endif %}", "cannot compare"),
        ("{{ ['8'] | select('gt', 16) | list }}", "cannot compare"),
        ("{{ 1 % 0 }}", "unable to calculate"),
        ("{% set a = [] %}{{ a.append(a) }}", "hold itself"),
        ("{{ 'a'.ljust(99999999999) }}", "too much text"),
        ("{{ range(9999) | product(range(9999)) }}", "too much text"),
    ] {
        let found = only_error(INVENTORY, &[parts[0], parts[1], ("t/main", template)]);
        assert!(found.contains(cause), "{template}\n{found}");
    }
}

#[test]
fn all_that_the_manual_lists_exists() {
    let page = include_str!("../../docs/templates.md");
    let rows = |heading: &str| {
        let section = page.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
        section.lines().filter(|line| line.starts_with("| ") && line.contains('`') && !line.contains("{{"))
    };
    let names = |row: &'static str| row.split('`').skip(1).step_by(2);
    for (heading, kind) in [("Filters", "filter"), ("Tests", "test")] {
        let listed: Vec<_> = rows(heading).flat_map(names).collect();
        assert!(listed.len() > 30);
        assert_eq!(rendered(&format!("{{{{ {listed:?} | reject('{kind}') | list }}}}")), "[]");
    }
    for (row, value) in rows("Methods").zip(["'a'", "[1]", "{'a': 1}"]) {
        for method in names(row) {
            let arguments = if method == "copy" { "" } else { "1" };
            let template = format!("{{% set v = {value} %}}{{{{ v.{method}({arguments}) }}}}{{{{ 1 % 0 }}}}");
            let found = only_error(INVENTORY, &[("t/main", &template)]);
            assert!(!found.contains("unknown method"), "{found}");
        }
    }
}
