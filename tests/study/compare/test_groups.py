import pytest

from octa_rt import InputError
from octa_rt.study.compare.groups import read_groups


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        'scan,group,subject\n007,"wild, 5 µg",Jörg\nb 2,Ä,NA\n',
        "sep=;\r\nStudy of May;;\r\n\r\nScan ID;Group;Animal;;\r\n007;wild, 5 µg;Jörg;;\r\n;;;;\r\nb 2;Ä;NA;;",
        "mouse_id\tage\tgroups \tfolder\rJörg\t3\twild,\xa05 µg\t 007\r# left out\rNA\t\tÄ\tb  2\r",
        '"scan", "group", "subject"\n"007", "wild, 5 µg", "Jörg"\n"b 2", "Ä", "NA"\n\n\n',
    ],
)
def test_tables_as_they_are_saved_and_typed(table, text, encoding):
    members = read_groups(table(text, encoding)).members
    assert [(m.scan, m.group, m.subject) for m in members] == [
        ("007", "wild, 5 µg", "Jörg"),
        ("b 2", "Ä", "NA"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        ("a,control\nb,treated\n", "no header with the columns scan and group"),
        ("PK\x03\x04\x00\x00", "Save it as CSV"),
        ("scan,group\n", "no scans"),
        ("scan,group\na,x\nb,\n", "Line 3 of groups.csv has no group"),
        ("scan,group,subject\na,x\n", "Line 2 of groups.csv has no subject"),
        ("scan,group\na,x,y\n", "more cells"),
        ("scan,group\na,WT\nb,wt\n", "'WT' on line 2 and 'wt' on line 3"),
        ("scan,genotype,treatment\na,x,y\n", "could each be the group"),
        ("scan,diagnosis,cohort\na,x,y\n", "'diagnosis' and 'cohort' could each be the group"),
        ("scan,group,Group\na,x,y\n", "could each be the group"),
    ],
)
def test_an_unclear_table_is_refused(table, text, message):
    with pytest.raises(InputError, match=message):
        read_groups(table(text))


@pytest.mark.parametrize(
    "heading", ["diagnosis", "Diagnoses", "Groups", "cohort no.", "Exp. group", "Group (1=WT)"]
)
def test_every_name_of_the_group_column(table, heading):
    assert read_groups(table(f"scan,{heading}\na,x\n")).members[0].group == "x"


@pytest.mark.parametrize(
    "names",
    [
        "control|control.", "control|Control ;", "control|'control'", "control|controls", "wild type|wild-type",
        "wild type|wildtype", "wild_type|Wild type", "day 1|day1", "APP/PS1|APP-PS1", "1.5 mg|1,5mg", "APP-|APP−",
        "5 µg|5 μg", "i.p.|ip", "1|1.",
    ],
)  # fmt: skip
def test_names_that_differ_by_a_slip_are_refused(table, names):
    with pytest.raises(InputError, match="Spell them alike"):
        read_groups(table('scan,group\na,"{}"\nb,"{}"\n'.format(*names.split("|"))))


def test_names_that_differ_in_meaning_are_kept(table):
    names = [
        "APP+", "APP-", "APP", "+/+", "+/-", "-/-", "+", "-", "1.5", "15", "1-5", "1 5", "-15", ".15", "<15", ">15",
        "15%", "day -1", "day 1", "Cre- WT", "Cre+ WT", "Cre WT", "male", "female", "m1_2", "m12", "A", "A'", "AS",
    ]  # fmt: skip
    text = "scan,group\n" + "".join(f"s{number},{name}\n" for number, name in enumerate(names))
    assert [member.group for member in read_groups(table(text)).members] == names
