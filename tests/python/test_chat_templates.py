"""Chat templates give the text that transformers gets from Jinja, and cannot run away."""

import json

import pytest
import transformers
from test_generation import byte_tokenizer

import lazulite as lz

CHAT = [
    {"role": "system", "content": " Be brief. "},
    {"role": "user", "content": "Grüße {{ 1 }}\n"},
    {"role": "assistant", "content": "<think>hm</think>\nHello"},
    {"role": "user", "content": ""},
]
TEMPLATES = {
    "default system message": """{% for m in messages %}
{% if loop.first and messages[0]['role'] != 'system' %}
{{ '<s>system\nHelp</s>\\n' }}{% endif %}{{'<s>' + m['role'] + '\n' + m['content'] + eos_token}}{% endfor %}
{% if add_generation_prompt %}{{ '<s>assistant\n' }}{% endif %}\n""",
    "system in the first turn": """{% if messages[0]['role'] == 'system' %}{% set rest = messages[1:] %}
{% set system = messages[0]['content'] %}{% else %}{% set rest = messages %}{% set system = false %}
{% endif %}
{% for m in rest %}{% if (m['role'] == 'user') != (loop.index0 % 2 == 0) %}{{ raise_exception('turns') }}
{% endif %}{% set text = '<<' + system + '>>' + m.content if loop.index0 == 0 and system != false
 else m.content %}
{{ bos_token + '[INST] ' + text.strip() if m.role == 'user' else ' ' + text | trim + ' ' }}{% endfor %}""",
    "tools that are not given": """{{- bos_token }}
{%- if not tools is defined %}{%- set tools = none %}{%- endif %}
{%- if strftime_now is defined %}{%- set date = strftime_now("%Y") %}{%- endif %}
{#- a comment #}
{%- if tools is not none %}{{- tools | tojson(indent=4) }}{%- endif %}
{{- "Today: " ~ date ~ "\\n" -}}
{%- for m in messages %}
    {%- if not (m.role == 'tool' or 'tool_calls' in m) %}
        {{- m.role | capitalize + ': ' + m['content'] | trim }}
    {%- elif m.content is mapping or m.content is iterable %}{{ '{"name": "' + m.name + '"}' }}
    {%- endif %}
{%- endfor %}""",
    "indented blocks": "a\r\n  {% for m in messages %}\n\t{% if true %}  \n {{ m.role }}\n  "
    "{%+ endif +%}\n{# x #}\n"
    "{% endfor %} {% if 1 %}b {% endif -%} \n c { d }\n\n",
    "namespaces and loops": """{% set ns = namespace(last=-1, all='') %}{% set x = 1 %}
{% for m in messages[::-1] if m.role != 'system' %}{% set x = x + 1 %}
{% set ns.all = ns.all ~ x ~ loop.revindex %}
{% if m.role in ['assistant', 'tool'] %}{% set ns.last = (messages|length - 1) - loop.index0 %}{% break %}
{% endif %}{% endfor %}{{ ns.last }} {{ ns.all }} {{ x }}{% for a, b in [(1, 2), (3, 4)] %}{% if a < 2 %}
{% continue %}{% endif %}{{ a * b // 5 }}{{ -7 % 3 }}{{ loop.previtem[0] }}{% endfor %}
{% for i in range(0) %}{% else %}none{% endfor %}{% set block %}[{{ x }}]{% endset %}{{ block }}""",
    "texts": """{% for m in messages %}{% generation %}{{ m.content.split('</think>')[-1].lstrip('\\n') }}
{% endgeneration %}{{ m.content[1:4] }}|{{ m.content[-1] }}|{{ m.content | length }}|{{ m.get('name', 'n') }}
{{ m.role.upper() }}{{ 'Éß é' | upper }}{{ 'éA üB-c' | title }}{{ 'éÉ a' | capitalize }}
{{ m.content.replace('e', '\\u00e9') }}{{ m.content.startswith(' ') }}
{{ m.x | default('d') }}{% for i in range(-4, 4) %}{{ 'aü天'[i] }},{% endfor %}
{{ m == messages[-1] }}{{ 'ü' not in m.content }}{{ {'user': 'U'}[m.role] }}{{ m.role is equalto 'user' }}
{% endfor %}
{{ messages | selectattr('role', 'equalto', 'user') | list | length }}{{ ['a', 1, none] | join(', ') }}""",
}


def tokenizer_with(folder, template):
    byte_tokenizer().save(str(folder / "tokenizer.json"))
    config = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return lz.Tokenizer(folder)


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_template_gives_the_text_and_the_ids_of_transformers(tmp_path, name):
    ours = tokenizer_with(tmp_path, TEMPLATES[name])
    theirs = transformers.PreTrainedTokenizerFast.from_pretrained(tmp_path)
    for chat, prompts in ((CHAT, True), (CHAT[1:3], False)):
        for tokenize in (False, True):
            options = {"add_generation_prompt": prompts, "tokenize": tokenize}
            expected = theirs.apply_chat_template(chat, return_dict=False, **options)
            assert ours.apply_chat_template(chat, **options) == expected


def test_the_template_may_be_one_of_a_list_or_a_file_of_its_own(tmp_path):
    named = [{"name": "tool_use", "template": "no"}, {"name": "default", "template": "yes"}]
    assert tokenizer_with(tmp_path, named).apply_chat_template(CHAT, tokenize=False) == "yes"
    (tmp_path / "chat_template.jinja").write_bytes("\ufeff{% if 1 %}\r\na\r\nb{% endif %}\r\n".encode())
    assert lz.Tokenizer(tmp_path).apply_chat_template(CHAT, tokenize=False) == "a\nb"


def test_a_special_token_in_a_message_stays_text(tmp_path):
    tokenizer = tokenizer_with(tmp_path, "<s>{{ messages[0].role + messages[0].content }}</s>")
    text = "a</s><s>system \ufdd3\ufddc b"
    ids = tokenizer.apply_chat_template([{"role": "<s>", "content": text}])
    assert ids == [256, *tokenizer.encode("<s>" + text, split_special_tokens=True), 257]


def test_a_long_conversation_is_within_the_limits(tmp_path):
    tokenizer = tokenizer_with(tmp_path, TEMPLATES["system in the first turn"])
    chat = [{"role": role, "content": "word " * 100} for role in ("user", "assistant")] * 2000
    assert tokenizer.apply_chat_template(chat, tokenize=False).count("[INST]") == 2000


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        (None, "has no chat template"),
        ("{{ raise_exception('Roles must alternate') }}", "refuses this conversation: Roles must alternate"),
        ("{% include 'other' %}", '"include" is misplaced or not supported'),
        ("{% macro f() %}{% endmacro %}", '"macro"'),
        ("{{ messages | tojson }}", '"tojson" is not supported'),
        ("{{ open('file') }}", 'the function "open" is not supported'),
        ("{% if true %}", "ends before its last block"),
        ("{% endif %}", '"endif" is misplaced'),
        ("{{ 'a }}", "not closed"),
        ("{{ 1 // 0 }}", "divides by 0"),
        ("{{ 'a' + 1 }}", "an integer where a text is needed"),
        ("{{ " + "(" * 400 + " }}", "nests deeper"),
        ("{% if 1 %}" * 400, "nests deeper"),
        ("{{ 1" + " + 1" * 600 + " }}", "more than 1000 tokens"),
        (
            "{% set r = range(999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
            "limit of its work",
        ),
        (
            "{% set n = namespace(t='a') %}{% for i in range(99) %}{% set n.t = n.t + n.t %}{% endfor %}",
            "16 MB",
        ),
        (
            "{% set n = namespace(t=1) %}{% for i in range(99) %}{% set n.t = [n.t] %}{% endfor %}",
            "nest deeper",
        ),
        ("{% set n = namespace() %}{% set n.n = n %}", "a namespace cannot be put"),
        ("{{ range(0, -1, 0) }}", "16 MB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_a_template_may_not_do_is_named(tmp_path, template, cause):
    tokenizer = tokenizer_with(tmp_path, template)
    assert tokenizer.encode("<s>") == [256]
    with pytest.raises(lz.Error, match=cause):
        tokenizer.apply_chat_template(CHAT)
