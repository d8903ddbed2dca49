"""The prose that the help desk searches and answers with.

The English is Python's language reference, from the standard library's `pydoc_data`. The Chinese
and the Arabic are model-written for this example.
"""

import re
from pydoc_data.topics import topics

CHINESE = """\
列表是可变的序列，可以随时添加或删除元素；元组一旦创建就不能修改，因此可以用作字典的键。
函数的默认参数只在定义时求值一次，所以不要把空列表写成默认值，否则多次调用会共用同一个对象。
生成器每次只产生一个值，执行到 yield 时暂停并保存局部变量，下一次迭代时再从原处继续。
捕获异常时应当写明具体的类型，过于宽泛的 except 会把键盘中断和程序自身的错误一起吞掉。
with 语句保证文件在离开代码块时被关闭，即使中途抛出了异常，清理工作也不会被跳过。
字典按照插入的顺序保存键值对，查找的平均耗时与字典的大小无关，但键必须是可哈希的对象。
装饰器接收一个函数并返回另一个函数，常用来记录日志、缓存结果，或者在调用之前检查权限。
模块只在第一次导入时执行，之后的导入直接取自缓存，所以循环导入常常表现为找不到某个名字。
字符串是不可变的，在循环里反复拼接会不断复制内容，更好的做法是先收集到列表中再一次连接。
协程在等待网络或磁盘时把控制权交还给事件循环，但一段耗时的计算仍然会让其他任务停下来。
类属性由所有实例共享，而实例属性属于单个对象；给实例赋值只会遮住类属性，并不会改变它。
浮点数用二进制近似表示小数，零点一加零点二并不等于零点三，处理金额时请改用十进制类型。
切片会得到一个浅拷贝，外层列表是新的，里面的元素却仍是原来的对象，修改嵌套内容时要当心。
虚拟环境把每个项目的依赖隔离开来，升级其中一个库不会影响同一台机器上的其他程序。
比较是否为空值时应使用 is，因为它判断的是对象的身份，而等号的行为可以被类重新定义。
闭包记住的是变量而不是当时的值，在循环中创建的函数最后往往都看到同一个结果。""".splitlines()

ARABIC = """\
القائمة تسلسل قابل للتعديل، أما الصف فلا يتغير بعد إنشائه، ولذلك يصلح مفتاحا في القاموس.
تحسب القيمة الافتراضية للمعامل مرة واحدة عند تعريف الدالة، فلا تجعلها قائمة فارغة.
ينتج المولد قيمة واحدة في كل مرة، ويحتفظ بمتغيراته المحلية إلى أن تطلب منه القيمة التالية.
حدد نوع الاستثناء الذي تريد التقاطه، لأن الالتقاط العام يخفي أخطاء البرنامج نفسه.
تضمن جملة with إغلاق الملف عند الخروج من الكتلة، حتى لو وقع خطأ في منتصف العمل.
يحفظ القاموس عناصره بترتيب إدخالها، ولا يزداد زمن البحث فيه كثيرا مع ازدياد حجمه.
المزخرف دالة تأخذ دالة وتعيد أخرى، ويستعمل للتسجيل ولحفظ النتائج وللتحقق من الصلاحيات.
تنفذ الوحدة عند أول استيراد فقط، ولهذا يظهر الاستيراد الدائري غالبا على هيئة اسم مفقود.
النصوص لا تتغير، فاجمع الأجزاء في قائمة ثم صلها مرة واحدة بدلا من لصقها داخل حلقة.
تترك الدالة غير المتزامنة المجال لغيرها أثناء انتظار الشبكة، لكن الحساب الطويل يوقف الجميع.
تشترك كل الكائنات في صفات الصنف، أما صفات الكائن فتخصه وحده وتحجب ما يحمل الاسم نفسه.
الأعداد العشرية تمثل تمثيلا تقريبيا، فاستعمل النوع العشري الدقيق عند حساب المبالغ.
يعطي الاقتطاع نسخة سطحية، فالقائمة الخارجية جديدة وعناصرها هي الكائنات القديمة نفسها.
تعزل البيئة الافتراضية مكتبات كل مشروع، فلا يؤثر تحديث إحداها في بقية البرامج.""".splitlines()

ENGLISH = {
    title: paragraphs
    for title, text in sorted(topics.items())
    if len(paragraphs := [p for p in re.split(r"\n\n+", text) if len(p) > 40]) > 8
}
"""The paragraphs of each topic."""

QUESTIONS = {
    "en": ("How does {} work?", "Compare the ways to use {}.", "Please refund order {}."),
    "zh": ("请问 {} 是怎么用的？", "请比较 {} 的几种用法。", "我想退款，订单号是 {}。"),
    "ar": ("كيف يعمل {}؟", "قارن بين طرق استعمال {}.", "أريد استرداد ثمن الطلب {}."),
}
"""By language: a question, a comparison and a refund."""

SYSTEM_PROMPT = (
    "You are the help desk of a Python course. Answer in the student's language, from the "
    "documents given, and say so when they do not cover the question. Never promise a refund: "
    "a person approves those. The course follows this text.\n\n"
    + topics["objects"][:2900].rpartition(". ")[0]
    + "."
)


def passage(rng, language, size, title=None):
    """About `size` bytes of prose."""
    if language == "en":
        paragraphs = ENGLISH[title or rng.choice(list(ENGLISH))]
        start = rng.randrange(len(paragraphs))
        parts = paragraphs[start:] + paragraphs[:start]
    else:
        sentences = CHINESE if language == "zh" else ARABIC
        parts = [part for _ in range(3) for part in rng.sample(sentences, len(sentences))]
    return "\n\n".join(parts).encode()[:size].decode(errors="ignore")


def language_of(text):
    """`zh`, `ar` or `en`, by the alphabet."""
    if re.search("[\u4e00-\u9fff]", text):
        return "zh"
    return "ar" if re.search("[\u0600-\u06ff]", text) else "en"
