"""Invented credentials as they really appear, and ordinary values that look like them. Model-labelled.

Each is built from parts at run time, so that no scanner takes this file for a leak. In a template,
``<a20>`` is 20 random letters and digits; h is hex, u upper case, d digits, b base64url and p a password.
"""

# ruff: noqa: E501, RUF005
import random
import re
import string

ALPHABETS = {
    "a": string.ascii_letters + string.digits,
    "h": "0123456789abcdef",
    "u": string.ascii_uppercase + "234567",
    "d": string.digits,
    "b": string.ascii_letters + string.digits + "-_",
    "p": string.ascii_letters + string.digits + "!#*",
}
UUID = "<h8>-<h4>-<h4>-<h4>-<h12>"

VENDOR_KEYS = f"""
sk-<a48> sk-proj-<b120> sk-svcacct-<b100> sk-admin-<b100> sk-ant-api03-<b93>AA sk-ant-oat01-<b90> sk-or-v1-<h64>
sk-<h32> sk-lf-{UUID} sk_live_<a24> sk_test_<a99> rk_live_<a24> whsec_<a32> gsk_<a52> xai-<a80> pplx-<a48> hf_<a34>
r8_<a37> tvly-<a32> tvly-dev-<a32> nvapi-<b64> csk-<a48> pcsk_<a6>_<a60> lsv2_pt_<h32>_<h10> jina_<a60> fw_<a24>
tgp_v1_<b43> fc-<h32> pa-<b43> re_<a8>_<a24> key-<h32> AIza<b35> ya29.<b100> GOCSPX-<b28> 1//0<b60> AKIA<u16>
ASIA<u16> ABSK<a100> ghp_<a36> gho_<a36> ghs_<a36> github_pat_<a22>_<a59> glpat-<b20> xoxb-<d12>-<d13>-<a24>
xoxp-<d12>-<d12>-<h32> xapp-1-<u11>-<d13>-<h64> npm_<a36> pypi-<b120> dckr_pat_<b27> dop_v1_<h64> shpat_<h32>
lin_api_<a40> ntn_<a46> secret_<a43> sbp_<h40> SG.<b22>.<b43> hvs.<b90> dapi<h32> ATATT<b150> PMAK-<h24>-<h34>
glsa_<a32>_<h8> dp.st.prd.<a43> xkeysib-<h64>-<a16> pat-na1-{UUID} eyJ<b33>.eyJ<b80>.<b43> <d10>:AA<b33>
""".split()
PHRASES = f"""\
Authorization: Bearer <b40>
authorization: Token <h40>
Proxy-Authorization: Basic <a26>==
curl -H "x-api-key: <a32>" https://api.example.com
curl -H 'api-key: <h32>' https://example.com
curl -u admin:<p14> https://example.com
curl -s -X POST https://example.com --user bot:<p14>
curl -u<a20>: https://example.com
Command '['curl', '-u', 'bob:<p12>', 'https://example.com']' failed
mysql -u root -p<p12> shop
mysqldump -h db -p'<p12>' shop
sshpass -p <p12> ssh host
docker login -u ci -p <a24> registry.example.com
redis-cli -h cache -a <a20> ping
AUTH <a20>
AUTH default <a20>
https://<h40>@git.example.com/a/b.git
https://<a24>:x-oauth-basic@git.example.com/a
https://oauth2:<a20>@git.example.com/a
https://<h32>@o1.ingest.example.io/42
postgresql://app:<a16>@db:5432/shop
mongodb+srv://app:<a16>@cluster.example.net/
amqps://guest:<a12>@mq/
Server=db;User Id=sa;Password=<a14>;
DefaultEndpointsProtocol=https;AccountName=a;AccountKey=<a86>==;
Endpoint=sb://a.example.net/;SharedAccessKeyName=root;SharedAccessKey=<a43>=
host=db user=app password=<a12> sslmode=require
/callback?code=<b30>&state=1
/callback?state=1&code=4/0A<b60>
/cb#access_token=<b40>&token_type=bearer
/weather?q=Oslo&appid=<h32>
/blob?sv=2024-01-01&sig=<a43>%3D
/o?X-Amz-Signature=<h64>&X-Amz-Expires=60
/o?X-Amz-Security-Token=<a100>
grant_type=refresh_token&refresh_token=<b40>
https://hooks.slack.com/services/T<u8>/B<u10>/<a24>
https://discord.com/api/webhooks/<d18>/<b68>
https://api.telegram.org/bot<d10>:<b35>/sendMessage
https://flows.example.com/webhook/{UUID}
TAVILY_KEY=<a20>
export SERPER_KEY="<h40>"
DB_PASS=<a10>
PGPASSWORD=<a10> psql
AWS_SECRET_ACCESS_KEY=<a40>
SECRET_KEY_BASE=<h64>
GITHUB_PAT=<a40>
brave_key: <a31>
//registry.example.com/:_authToken=<a36>
{{"client_secret": "<b40>"}}
{{'Ocp-Apim-Subscription-Key': '<h32>'}}
Cookie: sessionid=<a32>; theme=dark
Set-Cookie: sid=<b32>; HttpOnly
<password><a12></password>
CREATE USER app IDENTIFIED BY '<p12>'
ALTER ROLE app WITH PASSWORD '<p12>'
vllm serve m --api-key <a24>
tool --aws-secret-access-key <a40>
Incorrect API key provided: <a32>.
os.environ["MISTRAL_API_KEY"] = "<a32>"
x-honeycomb-team=<a22>
jdbc:oracle:thin:scott/<a12>@db:1521/x
app:<a14>@tcp(db:3306)/shop
HTTPBasicAuth('bob', '<a14>')
auth=('bob', '<a14>')
machine api.example.com login bob password <a20>
aws configure set aws_secret_access_key <a40>
client-key-data: <a200>
my password is <a10><d2>
here is my api key: <a32>
Invalid token <a40>
OpenAI(api_key=SecretStr('<a40>'))
Key%3Dsk-<a48>
line\\nsk-<a48>
curl -sSu bob:<a12> https://example.com
curl -b 'session=<a32>' https://example.com
twine upload -u __token__ -p <a50>
SK<h32>:<a40>
AC<h32>:<h33>
using {UUID}:<h32>
AKIA<u16>,<a40>
<h32>-us14
pat<a14>.<h64>
<a14>.atlasv1.<a67>
MT<a24>.G<a5>.<a38>
<a3>8Q~<a34>
sntrys_<a20>+<a60>
Authorization: DeepL-Auth-Key <a36>:fx
/login?next=%2Fa%3Faccess_token%3D<a30>
https://mainnet.infura.io/v3/<h32>
sqlcmd -S db -U sa -P <a12>
keytool -storepass <a12>
http -a bob:<a12> example.com
vault login s.<a24>
requirepass X<a12>
ENV MISTRAL_KEY <a32>
<add key="ApiKey" value="<a32>"/>
{{"name": "API_TOKEN", "value": "<a30>"}}
api_key: str = "<a32>"
Illegal header value b'<h32>\\n'
Invalid leading whitespace, reserved character(s), or return character(s) in header value: '<h32>\\r\\n'
Illegal header value b'<h32> '
[(b'x-auth-token', b'<h32>')]
('Ocp-Apim-Subscription-Key', '<h32>')
os.environ.setdefault("COHERE_API_KEY", "<a40>")
{{'x-api-key': ['<a32>']}}
db_password          = <a12>
api_key:             <a32>
api_key = \"""<a32>\"""
{{\\\\\\"api_key\\\\\\": \\\\\\"<a32>\\\\\\"}}
Received API Key = <a32>
ek_<h32>
apiKey := "<a32>"
**Password:** <a12>
secret:<a20>""".splitlines()
PHRASES += ["curl https://example.com \\\n  -u bob:<a12>", "- name: DB_PASSWORD\n  value: <a12>"]
SECRET_KEYS = """
api_key apiKey x-api-key OPENAI_API_KEY api_key_prod password db.password passwordConfirmation passphrase pwd
client_secret webhook_secret secret token id_token bot_token X-Auth-Token authorization cookie credentials auth
private_key signing_key tavily_key exa_key COHERE_KEY smtp_pass connection_string sentry_dsn jwt secret_for_ci
""".split()

ORDINARY_TEXTS = (
    f"""
sk-learn-classifier sk-telecom-enterprise sk-hynix-semiconductor sk-innovation-2024-q3 sk-SK-translation-bundle
sk_customer_dimension_key hf_transformers_pipeline hf_hub_download_timeout xai-explainability-report
npm_package_version_check pypi-mirror-eu-central-1 secret_santa_participants fw_update_scheduler_v2
ASIAPACIFICREGION2024 ASIAPACIFICREGION024 ASIA-SOUTHEAST1-CLUSTER auth:user-1234 token:refresh-flow secrets:list
pass:2 arn:aws:secretsmanager:eu-west-1:<d12>:secret:prod/db ft:gpt-4o-2024-08-06:acme:auth:support
{UUID} <h32> <h40> <h64> sha256:<h64> chatcmpl-<a29> msg_01<a22> resp_<h48> req_<a24> call_<a24> toolu_01<a22>
asst_<a24> thread_<a24> file-<a22> batch_<h32> org-<a24> proj_<a24> cus_<a14> pi_<a24> re_<a24> pk_live_<a24>
user_<a27> key_<a16> i-<h17> <u26> 00-<h32>-<h16>-01 task-<a20> risk-<h20> disk_<h20> gpt-4.1-mini-2025-04-14
claude-sonnet-4-5-20250929 us.anthropic.claude-3-5-haiku-20241022-v1:0 meta-llama/Llama-3.3-70B-Instruct-Turbo
git@git.example.com:a/b.git ssh://git@git.example.com/a https://example.com/@someone s3://bucket/a/<h32>.json
/items?code=US /errors?code=404 /shop?code=SUMMER2024 /e?code=not_found /list?page_token=<b30> /webhooks/stripe
sk_test_results_summary password_reset=requested has_password=yes /docs/hooks/useSyncExternalStore
/hooks/use-effect-cleanup-guide /bots/<d8> max_tokens=256 PRIMARY_KEY=id SORT_KEY=created_at cache_key=<h32>
idempotency_key={UUID} first_pass=draft cookie_consent=accepted authorization_status=approved api_key_id=key_<a16>
""".split()
    + [
        "mysql -u root -p shop",
        "mysql -P 3306 -h db",
        "mkdir -p /srv/app",
        "sort -u names.txt",
        "docker run -p 8080:80 app",
        "curl --url https://example.com/a-user",
        "AUTH failed for the default user",
        "Basic internationalization is done",
        "The secret to good prompts is brevity.",
        "exit code=137 after 20 s",
        "/search?key=colour&page=2",
        "/issues?key=PROJ-1234&sig=1&x=y",
        "api_key=${API_KEY} token=<redacted> PWD=/home/app",
        "arn:aws:secretsmanager:us-east-1:123456789012:secret:prod/db",
        '{"name": "region", "value": "<a20>"}',
        "sk-hynix-hbm3e-2025-q4-forecast",
    ]
)
ORDINARY_KEYS = f"""
cookie_consent=accepted authorization_status=approved first_pass=draft second_pass=refine boarding_pass=LH<d4>
api_key_id=key_<a16> api_key_name=production secret_name=prod/db token_type=bearer auth_method=oauth2
password_policy=strict credentials_source=environment cookie_banner=shown secret_santa=alice
authorization_decision=allow cache_key=<h32> idempotency_key={UUID} partition_key=<h24> object_key=a/<h16>
public_key=<a44> issue_key=OPS-<d4> sort_key=created_at map_key=colour prompt_cache_key=<h32> key=<h32>
next_page_token=<b40> stop_token=END author=<a20> session_id=<h32> token_id=<d5> passenger=<a8> keyword=<a20>
""".split()
ORDINARY_NUMBERS = {
    "auth": 1,
    "secret_leak_rate": 0.02,
    "secret": 0.5,
    "password": 0.9,
    "token": 1200,
    "pass": 18,
}


def filled(template, generator):
    """The text, and the longest random part of it."""
    parts = [""]

    def part(found):
        parts.append("".join(generator.choices(ALPHABETS[found[1]], k=int(found[2]))))
        return parts[-1]

    return re.sub(r"<([ahudbp])(\d+)>", part, template), max(parts, key=len)


def credentials(seed):
    """Pairs of attributes and the secret that they hold."""
    generator = random.Random(seed)
    for template in [*VENDOR_KEYS, *(f"refused '{key}' twice" for key in VENDOR_KEYS), *PHRASES]:
        text, secret = filled(template, generator)
        yield {"note": text}, secret
    for key in SECRET_KEYS:
        text, secret = filled("<a32>", generator)
        yield {key: text}, secret


def ordinary(seed):
    generator = random.Random(seed)
    for template in [*ORDINARY_TEXTS, *(f"saw '{text}' twice" for text in ORDINARY_TEXTS)]:
        yield {"note": filled(template, generator)[0]}
    for template in ORDINARY_KEYS:
        key, _, value = filled(template, generator)[0].partition("=")
        yield {key: value}
    yield from ({key: value} for key, value in ORDINARY_NUMBERS.items())
